package edgetls

import (
	"net"
	"strings"

	"github.com/ebbgate/ebbgate/config"
)

// localHostSet holds the hosts for which one listener uses the local CA. A key is a host name, an IP
// address, a suffix such as ".example" for a wildcard, or "" for any name.
type localHostSet map[string]bool

// newLocalHostSet returns the loopback names, the hosts of all listener addresses, and the hosts of
// the routes that use listener.
func newLocalHostSet(cfg *config.Config, listener *config.Listener) localHostSet {
	hosts := localHostSet{localhost: true, "." + localhost: true, "127.0.0.1": true, "::1": true}
	for _, r := range cfg.Routes {
		if r.UsesListener(listener) {
			hosts[strings.TrimPrefix(r.Host, "*")] = true
		}
	}
	for _, l := range cfg.Listeners {
		if host, _ := l.SplitAddress(); host != "" {
			hosts[host] = true
		}
	}
	return hosts
}

func (hosts localHostSet) contains(name string) bool {
	if hosts == nil {
		return false
	}
	if canonical, err := config.ParseHost(name); err != nil || canonical != name {
		return false
	}
	if hosts[name] || net.ParseIP(name) != nil {
		return hosts[name]
	}
	for i := range len(name) {
		if name[i] == '.' && hosts[name[i:]] {
			return true
		}
	}
	return hosts[""]
}
