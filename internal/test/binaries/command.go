// Package binaries builds the programs that tests, benchmarks and the demo run.
package binaries

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// Root returns the top of the checkout.
var Root = sync.OnceValues(func() (string, error) {
	return goCommand("", "list", "-m", "-f", "{{.Dir}}")
})

var (
	builtMu sync.Mutex
	built   = map[string]func() (string, error){}
)

// Command builds one of this module's main packages, such as cmd/shardgate, and returns the binary's
// path. It has the race detector if the caller has. The path is the same for every caller, so the go
// command links again only after a change.
func Command(pkg string) (string, error) {
	return once(pkg, func() (string, error) {
		root, err := Root()
		if err != nil {
			return "", err
		}
		dir, args := "test", []string{"build"}
		if raceDetector {
			dir, args = "test-race", append(args, "-race")
		}
		binary := filepath.Join(root, "bin", dir, path.Base(pkg))
		unlock, err := lock(binary)
		if err != nil {
			return "", err
		}
		defer unlock()
		if _, err := goCommand(root, append(args, "-ldflags=-s -w", "-o", binary, "./"+pkg)...); err != nil {
			return "", err
		}
		return binary, dependOnSources(root)
	})
}

// dependOnSources reads every source directory. That is how `go test` learns that an edit there
// makes its cached result stale: it does not see what a child process reads.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "bin") {
			return filepath.SkipDir
		}
		return nil
	})
}

func once(key string, build func() (string, error)) (string, error) {
	builtMu.Lock()
	if built[key] == nil {
		built[key] = sync.OnceValues(build)
	}
	result := built[key]
	builtMu.Unlock()
	return result()
}

// lock keeps other processes, such as the tests of another package, from building the same binary.
func lock(binary string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(binary), 0o750); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(binary+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		unlock()
		return nil, fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return unlock, nil
}

func goCommand(dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(context.Background(), "go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(os.Environ(), "GOWORK=off")
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}
