package edgetls

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/big"
	"testing"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/ebbgate/ebbgate/proxy/edgetls/certstore"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestRenewalSchedule_UsesEarlierOfDeadlineAndSelectedTime(t *testing.T) {
	const day = 24 * time.Hour
	issued := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	leaf := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: issued, NotAfter: issued.Add(90 * day)}
	ownID, err := acme.ARIUniqueIdentifier(leaf)
	expect.NoError(t, err)
	formatMetadata := func(id string, selected time.Duration) string {
		return fmt.Sprintf(`{"issuer_data": {"renewal_info": {"_uniqueIdentifier": %q, "_selectedTime": %q}}}`, id, issued.Add(selected).Format(time.RFC3339))
	}
	for name, c := range map[string]struct {
		metadata string
		dueAfter time.Duration
	}{
		"no window":                    {"{}", 60 * day},
		"corrupt metadata":             {"{", 60 * day},
		"an early window":              {formatMetadata(ownID, 10*day), 10 * day},
		"a late window":                {formatMetadata(ownID, 89*day), 60 * day},
		"another certificate's window": {formatMetadata("other", 10*day), 60 * day},
	} {
		schedule := newRenewalSchedule(&certstore.Bundle{Metadata: []byte(c.metadata), Certificate: tls.Certificate{Leaf: leaf}}, issued)
		expect.Equal(t, name+": isDue 1s before the renewal time", schedule.isDue(issued.Add(c.dueAfter-time.Second)), false)
		expect.Equal(t, name+": isDue 1s after the renewal time", schedule.isDue(issued.Add(c.dueAfter+time.Second)), true)
	}
}
