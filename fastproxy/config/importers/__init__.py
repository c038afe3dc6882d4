"""Other gateways' configuration files to ours. Nothing here touches a file or the environment."""
