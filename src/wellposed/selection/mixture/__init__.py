"""The default kernel: a weighted mean of terms, which one descent learns."""
