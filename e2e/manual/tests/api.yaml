display_name: Example API
credentials: [{ name: key, env_vars: [API_KEY], auth_style: bearer, header_name: authorization }]
endpoints: [{ host: api.example.com, port: 443, protocol: rest, access: read-only, enforcement: enforce }]
binaries: [/usr/bin/curl]
