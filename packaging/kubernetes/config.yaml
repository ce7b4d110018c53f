apiVersion: v1
kind: ConfigMap
metadata:
  name: ebbgate
data:
  ebbgate.yaml: |
    log: {format: json}
    monitor: {address: ":9902"}
    # delay is the time that the load balancer needs to stop sending traffic. timeout is
    # delay plus the longest request. terminationGracePeriodSeconds must be timeout plus 10 s.
    shutdown: {delay: 20s, timeout: 50s}
    listeners:
      - address: :8080
    routes:
      - pool: web
    pools:
      web:
        discover:
          kubernetes: {service: web, port: http}
