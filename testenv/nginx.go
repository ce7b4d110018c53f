package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// StartNginx runs nginx with those directives in its http block, and returns
// once it listens. All other settings keep their defaults.
func StartNginx(t testing.TB, httpDirectives string) *Process {
	t.Helper()
	directory, user := TempDir(t), ""
	if os.Geteuid() == 0 {
		user = "user root;" // the default user's group does not exist on every system
	}
	path := filepath.Join(directory, "nginx.conf")
	failOnError(t, os.WriteFile(path, fmt.Appendf(nil, `%s
		daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {}
		http {
			access_log off;
			client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			%s
		}`, user, httpDirectives), 0o600))
	nginx := Spawn(t, exec.Command(RequireProgram(t, "nginx"), "-p", directory, "-c", path, "-e", "stderr"))
	nginx.WaitForLog("getrlimit") // nginx logs this after it has bound its ports
	return nginx
}
