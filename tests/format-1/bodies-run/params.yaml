title: null
workload:
- workload.json.gz
workload_format: null
assumed_output_tokens: 300
assumed_requests_per_hour: 200.0
traffic: null
measurement: measurement.json
model: null
serving_measurement: serving-measurement.json
as_of: '2027-01-02'
rates:
  claude-sonnet-5:
    input: 1.6
    output: null
    cache_read: null
    cache_write: null
    cache_write_1h: 3.5
    cache_write_12h: null
    storage_per_hour: null
    contract: null
contracts: null
prices: prices.json
diagnosis: diagnosis.json
trials: trials.json
audit: audit.json
assumptions:
  users: 5.0
  logged_users: 1.0
  working_hours_per_month: 176.0
  logged_hours: null
  requests_per_task: null
  frontier_apis:
  - as logged
  - claude-sonnet-5-6
  - gpt-6.2-sol
  open_model_api: openrouter:meta-llama/llama-3.1-8b-instruct
  token_ratio: 1.0
  seat_usd_per_month: null
  hybrid_local_classes: null
  success_rates: {}
  class_success_rates: {}
  success_margin: 0.03
  repair_minutes: 5.0
  wage_usd_per_hour: 80.0
  ownership: rent
  gpu_usd_per_hour: 4.39
  rented_hours_per_month: 730.0
  gpu_purchase_usd: null
  gpu_life_years: 3.0
  gpu_watts: null
  idle_power_share: 0.3
  power_usd_per_kwh: 0.25
  spare_replicas: 0
  operations_hours_per_month: 20.0
  pool_available: false
  pool_utilisation: 0.6
  pool_operations_share: 0.25
  ttft_p95_s: 5.0
  e2e_p95_s: 60.0
  routing: prefix
  cache_tokens: null
