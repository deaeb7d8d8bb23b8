c: host_vars
