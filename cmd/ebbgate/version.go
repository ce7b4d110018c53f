package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set by a packager, with -ldflags "-X main.version=1.2.3".
var version string

// getVersion returns version or, if that is not set, the module version in the binary's build
// information.
func getVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

type versionCmd struct{ outputFlags }

// versionInfo is the --json output of the version command.
type versionInfo struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (c versionCmd) Run() error {
	return c.printResult(versionInfo{getVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}, func(info versionInfo) {
		fmt.Println("ebbgate", info.Version, info.Go, info.Platform)
	})
}
