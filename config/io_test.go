package config

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestIO_KeyOverridesEnvironment(t *testing.T) {
	useTempDir(t)
	for _, test := range []struct {
		variable, line string
		expected       IO
	}{
		{"", "", IOAuto},
		{"", "io: io_uring", IOUring},
		{"epoll", "", IOEpoll},
		{"epoll", "io: auto", IOAuto},
	} {
		t.Setenv(IOEnv, test.variable)
		expect.Equal(t, "io with $"+IOEnv+"="+test.variable+" and "+test.line, loadConfig(t, minimalConfig+test.line).IO, test.expected)
	}
}

func TestIO_EnvironmentAppliesWithoutFile(t *testing.T) {
	useTempDir(t)
	t.Setenv(IOEnv, "epoll")
	c, err := FromFlags([]string{":8080"}, []string{"127.0.0.1:3000"})
	expect.NoError(t, err)
	expect.Equal(t, "io", c.IO, IOEpoll)
}

func TestIO_InvalidValueListsChoices(t *testing.T) {
	useTempDir(t)
	_, err := Load(writeConfig(t, minimalConfig+"io: uring"))
	expect.ErrorContains(t, err, `io: "uring" is not a valid value; use one of auto, io_uring, epoll`)

	t.Setenv(IOEnv, "poll")
	_, err = Load(writeConfig(t, minimalConfig))
	expect.ErrorContains(t, err, `"poll", from $EBBGATE_IO, is not a valid value`)
	_, err = FromFlags([]string{":8080"}, []string{"127.0.0.1:3000"})
	expect.ErrorContains(t, err, `"poll", from $EBBGATE_IO, is not a valid value`)
}
