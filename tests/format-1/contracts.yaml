gateway:
  like: anthropic
  models: claude
  source: our gateway
  date: 2027-01-02
  lifetimes:
    - {seconds: 300}
    - {seconds: 7200, write_rate: cache_write_1h}
