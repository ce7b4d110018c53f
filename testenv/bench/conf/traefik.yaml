global:
  checkNewVersion: false
  sendAnonymousUsage: false
experimental:
  fastProxy: {}
log:
  level: ERROR
  filePath: traefik.log # keeps these lines out of the access log
{{- if .AccessLog}}
accessLog:
  bufferingSize: 1024
{{- end}}
entryPoints:
  gateway:
    address: {{.Listen.Addr}}
    transport:
      respondingTimeouts: {readTimeout: 0} # the default aborts a stream after a minute
serversTransport:
  maxIdleConnsPerHost: 1024
  insecureSkipVerify: true
providers:
  file:
    filename: traefik-routes.yaml
    watch: false
