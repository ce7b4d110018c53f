package install

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestExampleConfigs_AreValid(t *testing.T) {
	fencedBlockPattern := regexp.MustCompile("(?s)```yaml\n(.*?)```")
	commentedConfigPattern := regexp.MustCompile(`(?s)\n(# listeners:.*)`)
	commentPrefixPattern := regexp.MustCompile(`(?m)^# `)
	for name, pattern := range map[string]*regexp.Regexp{
		"README.md":                  fencedBlockPattern,
		"docs/migrating.md":          fencedBlockPattern,
		"packaging/deb/ebbgate.yaml": commentedConfigPattern,
	} {
		text, err := os.ReadFile(filepath.Join(repositoryRoot, name))
		expect.NoError(t, err)
		samples := pattern.FindAllSubmatch(text, -1)
		expect.Greater(t, "the number of configs in "+name, len(samples), 0)
		for _, sample := range samples {
			_, err := config.Parse(name, commentPrefixPattern.ReplaceAll(sample[1], nil))
			expect.NoError(t, err)
		}
	}
}
