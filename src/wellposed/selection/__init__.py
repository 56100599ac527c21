"""Every choice that the user has left to us: kernel, penalty, centres and solver."""
