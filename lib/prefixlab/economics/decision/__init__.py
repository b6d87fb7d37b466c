"""Cached API, own GPUs or both: what each would cost a month, and what would change the answer.

`decide` runs the rest in this order:

    assumptions, scaling       from the log to a month
    apis, hosting, quality     each API's bill, the GPUs that the traffic needs, and the tasks that fail
    options, ledger            the ways to serve the traffic, and their arithmetic with `gpu_prices`
    thresholds, sensitivity    where the answer turns
    findings                   the answer as data, which `summing_up` and `sentences` put into words
"""
