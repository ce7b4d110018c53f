package upstream

import "github.com/ebbgate/ebbgate/config"

// TLSView is a pool's tls section in a View. An older generation uses it for mirrored members, because
// its own settings could reject their certificates or skip verifying them.
type TLSView struct {
	CA                 string `json:"ca,omitempty"`
	ServerName         string `json:"server_name,omitempty"`
	InsecureSkipVerify bool   `json:"insecure_skip_verify,omitempty"`
	Cert               string `json:"cert,omitempty"`
	Key                string `json:"key,omitempty"`
}

func newTLSView(t config.UpstreamTLS) TLSView {
	return TLSView{t.CA, t.ServerName, t.InsecureSkipVerify, t.Client.Cert, t.Client.Key}
}

// getTLS returns the TLS settings that p uses with mirror, which can be nil.
func (p *Pool) getTLS(mirror *poolMirror) config.UpstreamTLS {
	settings := p.config.TLS
	if mirror != nil {
		t := mirror.tls
		settings.CA, settings.ServerName, settings.InsecureSkipVerify = t.CA, t.ServerName, t.InsecureSkipVerify
		settings.Client = config.KeyPair{Cert: t.Cert, Key: t.Key}
	}
	return settings
}
