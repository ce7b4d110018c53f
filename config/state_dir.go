package config

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// AdminSocketName is the admin socket's name in a state directory.
const AdminSocketName = "admin.sock"

// GetStateRoot returns the directory that contains the default state directories.
func GetStateRoot() (string, error) {
	// The XDG specification requires a relative path to be ignored.
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "ebbgate"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no default state directory, since %w; set state_dir or $STATE_DIRECTORY", err)
	}
	return filepath.Join(home, ".local", "state", "ebbgate"), nil
}

// resolveStateDir sets the defaults of StateDir and Admin.Socket. identity distinguishes this gateway
// from the user's other gateways.
func (c *Config) resolveStateDir(identity string) (err error) {
	if c.StateDir == "" {
		if c.StateDir, err = getDefaultStateDir(identity); err != nil {
			return err
		}
	}
	if c.Admin.Socket == "" {
		if c.Admin.Socket, err = parseSocketPath(filepath.Join(c.StateDir, AdminSocketName)); err != nil {
			return fmt.Errorf("%q %w", c.StateDir, err)
		}
	}
	return nil
}

func getDefaultStateDir(identity string) (string, error) {
	// systemd joins several StateDirectory= settings with colons.
	if dir, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":"); dir != "" {
		return filepath.Abs(dir)
	}
	root, err := GetStateRoot()
	if err != nil {
		return "", err
	}
	// The digest is truncated, because a socket path is limited to about 100 bytes.
	sum := sha256.Sum256([]byte(identity))
	return filepath.Join(root, fmt.Sprintf("%x", sum[:5])), nil
}
