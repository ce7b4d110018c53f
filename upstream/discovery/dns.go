package discovery

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/dnscache"
)

// dnsSource polls A, AAAA or SRV records. It uses the same resolver and refresh interval as the pools'
// DNS cache. The targets of SRV records become members with host names.
type dnsSource struct {
	*config.DNSSource
	pool  string
	pools *upstream.Set
}

func (d dnsSource) watch(ctx context.Context, yield func(result)) error {
	lookUp := d.lookUpAddressEntries
	if d.Type == config.RecordSRV {
		lookUp = d.lookUpSRVEntries
	}
	return d.pools.PollDNS(ctx, d.pool, func(resolver dnscache.Resolver) error {
		entries, err := lookUp(ctx, resolver)
		switch {
		case dnscache.IsNotFound(err):
			yield(result{serviceMissingErr: err})
		case err != nil:
			return err
		default:
			yield(result{entries: entries})
		}
		return nil
	})
}

func (d dnsSource) getQueryName() string { return config.FormatQueryName(d.Name, d.IsAbsolute) }

var networkByRecordType = map[config.RecordType]string{config.RecordA: "ip4", config.RecordAAAA: "ip6"}

func (d dnsSource) lookUpAddressEntries(ctx context.Context, resolver dnscache.Resolver) (entries []upstream.Entry, err error) {
	ips, err := d.lookUpIPs(ctx, resolver)
	for _, ip := range ips {
		entries = append(entries, upstream.Entry{Address: config.Address{Host: ip.Unmap().String(), Port: d.Port}})
	}
	return entries, err
}

func (d dnsSource) lookUpIPs(ctx context.Context, resolver dnscache.Resolver) ([]netip.Addr, error) {
	if d.Type != config.RecordIP {
		return resolver.LookupNetIP(ctx, networkByRecordType[d.Type], d.getQueryName())
	}
	var previous []netip.Addr
	for _, e := range d.pools.GetDiscoveredEntries(d.pool) {
		if ip, err := netip.ParseAddr(e.Address.Host); err == nil {
			previous = append(previous, ip)
		}
	}
	return dnscache.LookUpBothFamilies(ctx, resolver, d.getQueryName(), previous)
}

func (d dnsSource) lookUpSRVEntries(ctx context.Context, resolver dnscache.Resolver) ([]upstream.Entry, error) {
	_, records, err := resolver.LookupSRV(ctx, "", "", d.getQueryName())
	// If some records are malformed, LookupSRV returns the valid ones together with an error.
	if len(records) > 0 {
		err = nil
	}
	return convertSRVRecords(records), err
}

// convertSRVRecords scales the weights to at most config.MaxWeight, and preserves their ratios. A
// weight of zero becomes 1, because RFC 2782 gives it "a very small chance" of selection.
func convertSRVRecords(records []*net.SRV) (entries []upstream.Entry) {
	maxWeight := 1
	for _, r := range records {
		maxWeight = max(maxWeight, int(r.Weight))
	}
	needsScaling := maxWeight > config.MaxWeight || slices.ContainsFunc(records, func(r *net.SRV) bool { return r.Weight == 0 })
	for _, r := range records {
		weight := int(r.Weight)
		if needsScaling {
			weight = max(weight*config.MaxWeight/maxWeight, 1)
		}
		if address, ok := parseAddress(r.Target, r.Port); ok { // this skips the target ".", which means that the service is unavailable
			// A target is a fully qualified name (RFC 2782), so the search list does not apply.
			entries = append(entries, upstream.Entry{Address: address, Absolute: true, Weight: weight, Priority: r.Priority})
		}
	}
	return entries
}
