"""The three plain records that the other packages exchange: Measurement, Workload and Prices.

`saved` reads and writes their files, and `migrations` opens those of earlier releases.
"""
