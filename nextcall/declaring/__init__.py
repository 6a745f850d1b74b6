"""What an app declares, and the rules that need to know that."""
