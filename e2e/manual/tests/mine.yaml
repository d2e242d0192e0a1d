id: mine
display_name: Mine
credentials: [{ name: key, env_vars: [MY_KEY] }]
