package config

// newRootSchema returns the schema of a whole file, with each key bound to its field in c.
func (d *decoder) newRootSchema(c *Config) mappingSchema {
	poolDefaults := NewDefaultPool("")
	return mappingSchema{
		{"listeners", listDecoder[Listener]{&c.Listeners, d.newListenerSchema}},
		{"route_defaults", d.newRulesSchema(&c.RouteDefaults)},
		{"routes", listDecoder[Route]{&c.Routes, func(r *Route) valueDecoder {
			r.Rules = c.RouteDefaults
			return d.newRouteSchema(r)
		}}},
		{"pool_defaults", d.newPoolSchema(&poolDefaults)},
		{"pools", mapDecoder{`each pool's name, such as "app: {upstreams: [127.0.0.1:3000]}"`, checkPoolName, func(name string) valueDecoder {
			c.Pools = append(c.Pools, poolDefaults)
			pool := &c.Pools[len(c.Pools)-1]
			pool.Name = name
			return d.newPoolSchema(pool)
		}}},
		{"state_dir", bindScalar(&c.StateDir, d.baseDir.parsePath)},
		{"io", bindScalar(&c.IO, parseIO)},
		{"log", mappingSchema{
			{"level", bindScalar(&c.Log.Level, newEnumParser("trace", "debug", "info", "warn", "error"))},
			{"format", bindScalar(&c.Log.Format, newEnumParser(Text, JSON))},
			{"access", bindScalar(&c.Log.Access, d.baseDir.parseAccessLog)},
		}},
		{"admin", mappingSchema{
			{"socket", bindScalar(&c.Admin.Socket, d.baseDir.parseSocket)},
			{"group", bindScalar(&c.Admin.Group, parseNonEmpty)},
			{"address", bindScalar(&c.Admin.Address, parseListenAddress)},
			{"token_file", bindScalar(&c.Admin.TokenFile, d.baseDir.parsePath)},
		}},
		{"monitor", mappingSchema{
			{"address", bindScalar(&c.Monitor.Address, parseListenAddress)},
		}},
		{"dns", mappingSchema{
			{"servers", bindList(&c.DNS.Servers, parseNameServer)},
			{"refresh", bindScalar(&c.DNS.Refresh, parsePositiveDuration)},
		}},
		{"fleet", d.newFleetSchema(&c.Fleet)},
		{"trusted_proxies", bindList(&c.TrustedProxies, parseNetwork)},
		{"trust_client_cert_header", bindScalar(&c.TrustClientCertHeader, parseBool)},
		{"shutdown", mappingSchema{
			{"delay", bindScalar(&c.Shutdown.Delay, parseDuration)},
			{"timeout", bindScalar(&c.Shutdown.Timeout, parsePositiveDuration)},
		}},
		{"upgrade", mappingSchema{
			{"timeout", bindScalar(&c.Upgrade.Timeout, parsePositiveDuration)},
			{"linger", bindScalar(&c.Upgrade.Linger, parsePositiveDuration)},
			{"max_generations", bindScalar(&c.Upgrade.MaxGenerations, newIntParser(2))},
		}},
		{"limits", mappingSchema{
			{"head", bindScalar(&c.Limits.Head, parseHeadSize)},
			{"head_timeout", bindScalar(&c.Limits.HeadTimeout, parsePositiveDuration)},
			{"stall_timeout", bindScalar(&c.Limits.StallTimeout, parsePositiveDuration)},
			{"idle_timeout", bindScalar(&c.Limits.IdleTimeout, parsePositiveDuration)},
			{"replay_space", bindScalar(&c.Limits.ReplaySpace, parseSize)},
			{"streams", bindScalar(&c.Limits.Streams, newIntParser(1))},
			{"connections_per_client", bindScalar(&c.Limits.ConnectionsPerClient, allowFalse(newIntParser(1)))},
		}},
	}
}

func (d *decoder) newListenerSchema(l *Listener) valueDecoder {
	return append(mappingSchema{
		{"address", bindScalar(&l.Address, parseListenAddress)},
		{"name", bindScalar(&l.Name, parseListenerName)},
		{"tls", d.newListenerTLSDecoder(&l.TLS)},
		{"pool", bindScalar(&l.Pool, parseNonEmpty)},
		{"proxy_protocol", mappingSchema{
			{"from", bindList(&l.ProxyProtocolPeers, parseNetwork)},
		}},
	}, newIPAccessSchema(&l.IPAccess)...)
}

func (d *decoder) newRouteSchema(r *Route) valueDecoder {
	r.Path = "/"
	return append(mappingSchema{
		{"host", bindScalar(&r.Host, parseRouteHost)},
		{"path", bindScalar(&r.Path, parseRoutePath)},
		{"listeners", nonEmptyDecoder{bindList(&r.Listeners, parseListenerName), "list the names of the listeners that serve this route"}},
		{"strip_path", bindScalar(&r.StripPath, parseBool)},
		{"reconnect_streams", bindScalar(&r.ReconnectStreams, parseBool)},
		{"pool", bindScalar(&r.Pool, parseNonEmpty)},
		{"redirect", templateDecoder{newRedirectDecoder(&r.Redirect)}},
		{"respond", d.newRespondDecoder(&r.Respond)},
	}, d.newRulesSchema(&r.Rules)...)
}
