"""The clouds. Only this package names one."""
