package message

import (
	"bytes"
	"testing"
)

func TestKindOf_IgnoresCase(t *testing.T) {
	for kind := Other + 1; kind < XForwardedOther; kind++ {
		for _, name := range [][]byte{fieldNames[kind], bytes.ToLower(fieldNames[kind]), bytes.ToUpper(fieldNames[kind])} {
			if actual := KindOf(name); actual != kind {
				t.Errorf("%s is classified as %q; check that no other name has the same length and first letter", name, actual)
			}
		}
	}
}

func TestKindOf_NameFamilies(t *testing.T) {
	for name, expected := range map[string]Kind{
		"X-Forwarded-Port": XForwardedOther, "Client-Cert-Chain": ClientCertOther, "Client-Certs": ClientCertOther,
		"X_Forwarded_For": Alias, "X.Forwarded.Port": Alias, "X-Forwarded-Client_Cert": Alias,
		"x_real_ip": Alias, "X.Real.IP": Alias, "X-Real~IP": Alias,
		"Client_Cert": Alias, "Client.Cert": Alias, "Client-Cert+Chain": Alias,
		"Content_Length": Alias, "transfer.encoding": Alias, "X_Request_ID": Alias, "Ebbgate_Drain": Alias,
		"X-Forwarded": Other, "X-Real-IPs": Other, "X0Real0IP": Other, "User_Agent": Other, "Hose": Other, "Proxy-Foo": Other,
	} {
		if actual := KindOf([]byte(name)); actual != expected {
			t.Errorf("%s is kind %d, expected %d", name, actual, expected)
		}
	}
}
