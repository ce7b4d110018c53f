package main

import (
	"cmp"
	"os"
	"os/exec"
	"regexp"
)

var (
	versionNumber = regexp.MustCompile(`\d+\.\d+\.\d+`)
	goVersion     = regexp.MustCompile(`go\d[\d.]*`)
	modelName     = regexp.MustCompile(`model name\s*: (.*)`)
)

func (p program) getVersion() string {
	output, _ := exec.Command(p.path, p.versionArg).CombinedOutput() // the output of a failure has no version number
	return cmp.Or(string(versionNumber.Find(goVersion.ReplaceAll(output, nil))), "(unversioned)")
}

func getProcessorName() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // an empty result gives the fallback name
	if match := modelName.FindSubmatch(info); match != nil {
		return string(match[1])
	}
	return "an unnamed processor"
}
