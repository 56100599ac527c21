"""Every feature on synthetic data of many shapes, beside its peers."""
