"""What runs store: prepared data, transform graphs and exports."""
