"""Object stores. Beam's own file systems make a new client for each call, and finish an upload that has failed, so
the two usual stores are reached through their makers' clients, with Beam's flags."""
