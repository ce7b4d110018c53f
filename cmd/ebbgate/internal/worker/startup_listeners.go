package worker

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/ebbgate/ebbgate/drain/admin"
)

// openListeners inherits or binds every address in the config, but accepts nothing
// yet. An inherited socket that the config does not use closes when the predecessor
// stops accepting.
func (s *startup) openListeners() error {
	defer s.listeners.inherited.Close()
	s.controlServers = newControlServers(s.log)
	if err := s.openProxyListeners(); err != nil {
		return err
	}
	gateway := adminGateway{s.role}
	if address := s.cfg.Monitor.Address; address != "" {
		listeners, err := s.listeners.listenTCP("monitor.address", address)
		if err != nil {
			return err
		}
		s.addresses.Monitor = listeners[0].Addr().String()
		s.controlServers.add(gateway.newMonitorHandler(), maxMonitorHeaderBytes, listeners...)
	}
	return s.openAdminListeners(gateway)
}

func (s *startup) openProxyListeners() error {
	for _, listenerConfig := range s.cfg.Listeners {
		listeners, err := s.listeners.listenTCP("listener", listenerConfig.Address)
		if err != nil {
			return err
		}
		s.addresses.Listeners = append(s.addresses.Listeners, listeners[0].Addr().String())
		for _, listener := range listeners {
			err = errors.Join(err, s.proxy.Listen(listenerConfig, listener.(syscall.Conn)))
			listener.Close() // the proxy has its own descriptor
		}
		if err != nil {
			return fmt.Errorf("listener %s: %w", listenerConfig.Address, err)
		}
	}
	return nil
}

func (s *startup) openAdminListeners(gateway adminGateway) error {
	socketListener, err := s.openAdminSocket()
	if err != nil {
		return err
	}
	api := limitAdminRequests(getControlLimits().maxAdminRequests, admin.NewHandler(gateway, newLeaderAdminClient()))
	s.addresses.AdminSocket = s.cfg.Admin.Socket
	s.controlServers.add(api, maxAdminHeaderBytes, socketListener)

	if address := s.cfg.Admin.Address; address != "" {
		listeners, err := s.listeners.listenTCP("admin.address", address)
		if err != nil {
			return err
		}
		s.addresses.Admin = listeners[0].Addr().String()
		s.controlServers.add(admin.WithDashboard(admin.RequireToken(s.credentials.Token, api)), maxAdminHeaderBytes, listeners...)
	}
	return nil
}

// openAdminSocket also loads the admin credentials, which publishAdminSocket needs.
func (s *startup) openAdminSocket() (listener net.Listener, err error) {
	if s.credentials, err = admin.LoadCredentials(s.cfg.Admin); err != nil {
		return nil, err
	}
	if listener, err = s.listeners.listenUnix(s.cfg.Admin.Socket); err != nil {
		return nil, fmt.Errorf("admin.socket: %w", err)
	}
	return listener, nil
}
