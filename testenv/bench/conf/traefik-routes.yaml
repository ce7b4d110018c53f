http:
  routers:
{{- range $i, $host := .Hosts}}{{range $j, $prefix := $.Prefixes}}
    route-{{$i}}-{{$j}}:
      rule: Host(`{{$host}}`) && PathPrefix(`{{$prefix}}/`)
      service: origin
{{- end}}{{else}}
    all:
      rule: PathPrefix(`/`)
      service: origin
{{- if .Compresses}}
      middlewares: [compress]
{{- else if .LimitsRate}}
      middlewares: [limit]
{{- end}}
{{- if .TLS}}
      tls: {}
{{- end}}
{{- end}}
  middlewares:
    compress:
      compress: {encodings: [gzip]}
    limit:
      rateLimit: {average: 1000000, burst: 1000000}
  services:
    origin:
      loadBalancer:
        servers:
{{- range .Upstreams}}
          - url: {{$.UpstreamScheme}}://{{.}}
{{- end}}
{{- if .TLS}}
tls:
  stores:
    default:
      defaultCertificate:
        certFile: {{.Cert}}
        keyFile: {{.Key}}
{{- end}}
