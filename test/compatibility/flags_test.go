package compatibility

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestCommandsKeepTheirFlags(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, current build) {
		compared := 0
		for queue := [][]string{nil}; len(queue) > 0; queue = queue[1:] {
			command := queue[0]
			flags := flagsOf(t, current, command)
			for name, want := range flagsOf(t, released, command) {
				compared++
				if got, exists := flags[name]; !exists || got != want {
					t.Errorf("shardgate %s: the flag --%s was %+v, and now exists=%t as %+v", strings.Join(command, " "), name, want, exists, got)
				}
			}
			remaining := subcommandsOf(t, current, command)
			for _, name := range subcommandsOf(t, released, command) {
				if !slices.Contains(remaining, name) {
					t.Errorf("shardgate %s has lost its command %s", strings.Join(command, " "), name)
					continue
				}
				queue = append(queue, append(slices.Clone(command), name))
			}
		}
		if compared < 100 {
			t.Errorf("only %d flags were found in the release's help, so its format has been misread", compared)
		}
	})
}

func TestMistakesKeepTheirExitCodes(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, current build) {
		dir := t.TempDir()
		env := useKubeconfig(filepath.Join(dir, "missing"))
		for _, line := range []string{
			"version", "install --print", "no-such-command", "version --no-such-flag", "status -o xml", "explain", "proxy", "plan",
			"plan -f missing.yaml", "inject", "rollout status", "rollout promote a b", "status --kubeconfig missing",
		} {
			want, got := run(t, dir, env, released.binary, strings.Fields(line)...), run(t, dir, env, current.binary, strings.Fields(line)...)
			if got.ExitCode != want.ExitCode {
				t.Errorf("shardgate %s exits with %d, and did with %d: %s", line, got.ExitCode, want.ExitCode, got.Stderr)
			}
		}
	})
}

// flag is what a script that passes a flag, or leaves it out, depends on.
type flag struct {
	shorthand, byDefault string
	takesValue           bool
}

var (
	flagLine       = regexp.MustCompile(`(?m)^ +(?:-(\w), )?--([\w-]+)( \S+)?  +.*?(?: \(default (.*)\))?$`)
	subcommandList = regexp.MustCompile(`(?m)^[A-Z][\w ]*Commands:\n(?:  .*\n)+`)
	subcommandLine = regexp.MustCompile(`(?m)^  ([\w-]+) `)
)

func help(t *testing.T, b build, command []string) string {
	t.Helper()
	return mustRun(t, "", useKubeconfig(filepath.Join(t.TempDir(), "missing")), b.binary, append(slices.Clone(command), "--help")...)
}

func flagsOf(t *testing.T, b build, command []string) map[string]flag {
	t.Helper()
	// The examples above the flags can have lines that start with a flag too.
	_, listed, _ := strings.Cut(help(t, b, command), "\nFlags:\n")
	flags := map[string]flag{}
	for _, match := range flagLine.FindAllStringSubmatch(listed, -1) {
		flags[match[2]] = flag{shorthand: match[1], takesValue: match[3] != "", byDefault: strings.Trim(match[4], `"`)}
	}
	return flags
}

func subcommandsOf(t *testing.T, b build, command []string) (names []string) {
	t.Helper()
	lists := strings.Join(subcommandList.FindAllString(help(t, b, command), -1), "")
	for _, match := range subcommandLine.FindAllStringSubmatch(lists, -1) {
		names = append(names, match[1])
	}
	return names
}
