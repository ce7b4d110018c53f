package traffic_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// forgedHeaders have names that PHP maps to the same variables as trusted headers.
var forgedHeaders = []string{
	"Client-Cert: forged", "Client-Cert-Chain: forged", "Client_Cert: forged", "Client.Cert: forged",
	"X_Forwarded_For: forged", "X.Forwarded.Proto: forged", "X_Forwarded_Port: forged", "X.Real.IP: forged",
	"X_User: forged", "X.User: forged", "X-Tenant-Id: forged", "Transfer_Encoding: forged", "Content.Length: forged",
}

const removeUserConfig = "route_defaults: {request_headers: {remove: [X-User, X_Tenant_*]}}\n"

// startPHP serves a script that lists the variables in which it finds "forged".
func startPHP(t *testing.T) (addr string) {
	t.Helper()
	addr, script := testenv.ReserveAddr(t), filepath.Join(testenv.TempDir(t), "index.php")
	source := `<?php echo "forged:", implode(",", array_keys(array_filter($_SERVER, fn($v) => $v === "forged")));`
	fixture.WriteFile(t, script, source)
	testenv.Spawn(t, exec.Command(testenv.RequireProgram(t, "php"), "-S", addr, script)).WaitForLog("started")
	return addr
}

func TestForgedHeaders_DoNotReachPHP(t *testing.T) {
	t.Parallel()
	gateway := testenv.Start(t, testenv.FormatAppPool(startPHP(t))+removeUserConfig)
	expect.Equal(t, "PHP's response", fixture.Get(t, gateway.Addr, "/", forgedHeaders...).Body, "forged:")
	expect.Equal(t, "PHP's response to another header", fixture.Get(t, gateway.Addr, "/", "X.Other: forged").Body, "forged:HTTP_X_OTHER")
}

func TestForgedHeaders_DoNotPassThroughTrustedNginx(t *testing.T) {
	t.Parallel()
	gateway := testenv.Start(t, testenv.FormatAppPool(startPHP(t))+removeUserConfig+"trusted_proxies: [127.0.0.1]")
	addr := testenv.ReserveAddr(t)
	testenv.StartNginx(t, fmt.Sprintf(`ignore_invalid_headers off;
		server {
			listen %s;
			location / { proxy_pass http://%s; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }
		}`, addr, gateway.Addr))

	client := testenv.Dial(t, addr)
	client.SendRequest("GET", "/", "", forgedHeaders...)
	expect.Equal(t, "PHP's response", client.ExpectStatus(200).Body, "forged:")
}

// PHP removes HTTP_PROXY itself, so this test uses a scripted upstream.
func TestForgedHeaders_ProxyHeaderIsRemoved(t *testing.T) {
	for _, trusted := range []string{"[]", "[127.0.0.1]"} {
		t.Run(trusted, func(t *testing.T) {
			_, origin, client := startGateway(t, "trusted_proxies: "+trusted)
			client.SendRequest("GET", "/", "", "proxy: http://127.0.0.1:1")
			expectFields(t, &origin.WaitForRequest().Message, "Proxy:")
		})
	}
}
