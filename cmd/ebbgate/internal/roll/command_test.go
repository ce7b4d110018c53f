package roll

import (
	"os/exec"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestCommand_ExpandsPlaceholders(t *testing.T) {
	command := Command{"restart", "{addr}", "--host={host}", "--port={port}"}
	for member, expected := range map[config.Address][]string{
		{Host: "10.0.0.1", Port: 80}: {"restart", "10.0.0.1:80", "--host=10.0.0.1", "--port=80"},
		{Host: "::1", Port: 8080}:    {"restart", "[::1]:8080", "--host=::1", "--port=8080"},
		{Path: "/run/app.sock"}:      {"restart", "unix:/run/app.sock", "--host=", "--port="},
	} {
		expect.EqualSlices(t, "the arguments for "+member.String(), command.expandArgs(member), expected)
	}
}

func TestCommand_CheckFindsMissingProgram(t *testing.T) {
	expect.NoError(t, Command{"true"}.Check(newAddress("a")))
	expect.ErrorIs(t, Command{"ebbgate-missing-{host}"}.Check(newAddress("a")), exec.ErrNotFound)
}

func TestCommand_RestartReturnsErrorOfEachMember(t *testing.T) {
	errs := Command{"test", "{host}", "=", "b"}.Restart(t.Context(), []config.Address{newAddress("a"), newAddress("b")})
	expect.ErrorContains(t, errs[0], "the command for a:80 failed: exit status 1")
	expect.NoError(t, errs[1])
}
