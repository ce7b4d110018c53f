# This config listens only on loopback: curl http://127.0.0.1:9900
# After a change: ebbgate check && systemctl reload ebbgate
# The config reference is /usr/share/doc/ebbgate/docs/config.md.

# The unit can write to these two directories. Its ExecReload depends on state_dir.
state_dir: /var/lib/ebbgate
log: {access: /var/log/ebbgate/access.log}

listeners:
  - address: 127.0.0.1:9900
routes:
  - respond: {body: "ebbgate is running. Its config is /etc/ebbgate/ebbgate.yaml.\n"}

# For a site with automatic HTTPS, replace those listeners and routes with:
#
# listeners:
#   - address: :80
#   - address: :443
#     tls: {acme: {email: ops@shop.example, agree_terms: true}}
# routes:
#   - {host: shop.example, pool: app}
# pools:
#   app:
#     upstreams: [127.0.0.1:3000, 127.0.0.1:3001]
#     health: {path: /health}
