state_dir: state
{{- if .Backend}}
io: {{.Backend}}
{{- end}}
log:
  access: {{if .AccessLog}}stdout{{else}}false{{end}}
{{- if .Metrics}}
monitor: {address: "127.0.0.1:0"}
{{- end}}
listeners:
  - address: {{.Listen.Addr}}
{{- if .TLS}}
    tls: {cert: {{.Cert}}, key: {{.Key}} }
{{- end}}
{{- if .Revision}}
route_defaults:
  response_headers: {set: {X-Revision: "{{.Revision}}"} }
{{- end}}
routes:
{{- range $host := .Hosts}}{{range $.Prefixes}}
  - {host: {{$host}}, path: {{.}}, pool: origin}
{{- end}}{{else}}
  - pool: origin
{{- if .Compresses}}
    compress: true
{{- end}}
{{- if .LimitsRate}}
    rate_limit: 1000000/s
{{- end}}
{{- end}}
pools:
  origin:
{{- if .MaxRequests}}
    max_requests: {{.MaxRequests}}
{{- end}}
{{- if .TLSUpstream}}
    tls: {insecure_skip_verify: true}
{{- end}}
{{- if and .BuffersRequest (not .ClientSpeed)}}
    buffer_requests: always
{{- end}}
    upstreams:
{{- range .Upstreams}}
      - {{$.UpstreamScheme}}://{{.}}
{{- end}}
