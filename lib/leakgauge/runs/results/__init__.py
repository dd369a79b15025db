"""Result folders, their leases, and the checks that they are whole."""
