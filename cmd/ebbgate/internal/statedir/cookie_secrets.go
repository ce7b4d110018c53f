package statedir

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/google/renameio/v2"
)

// ReadCookieSecrets returns the stored secrets for affinity cookies, newest first.
// A missing file is not an error.
func ReadCookieSecrets() ([]string, error) {
	content, err := os.ReadFile(cookieSecretFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return strings.Fields(string(content)), err
}

// WriteCookieSecrets atomically replaces the stored secrets, one on each line.
func WriteCookieSecrets(secrets []string) error {
	content := []byte(strings.Join(secrets, "\n") + "\n")
	return renameio.WriteFile(cookieSecretFile, content, 0o600, renameio.WithTempDir("."))
}
