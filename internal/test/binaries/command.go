// Package binaries builds the programs that tests, benchmarks and the demo run. Command builds those of this
// module, and Tool.Path those of Kubernetes and etcd.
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
	"slices"
	"strings"
	"sync"
	"syscall"
)

// Root returns the top of the checkout.
var Root = sync.OnceValues(func() (string, error) {
	return goCommand("", "list", "-m", "-f", "{{.Dir}}")
})

var (
	builtMu sync.Mutex // guards built
	built   = map[string]func() (string, error){}
)

// Command builds one of this module's main packages, such as cmd/shardgate, and returns the binary's
// path. It has the race detector if the caller has. The path is the same for every caller, so the go
// command links again only after a change.
func Command(pkg string) (string, error) {
	if raceDetector {
		return build("test-race", pkg, "-race", "-ldflags=-s -w")
	}
	return build("test", pkg, "-ldflags=-s -w")
}

// StaticLinkerFlags link a program that needs no shared library, and so can be alone in an image. CGO_ENABLED=0
// does that too, but compiles every dependency again.
const StaticLinkerFlags = "-s -w -linkmode=external -extldflags=-static"

// Static is Command for a program that runs on the test node. It needs a C compiler, and never has the race detector.
func Static(pkg string) (string, error) {
	return build("test-static", pkg, "-ldflags="+StaticLinkerFlags)
}

// build writes the program of a package into a folder under bin.
func build(folder, pkg string, flags ...string) (string, error) {
	return once(folder+" "+pkg, func() (string, error) {
		root, err := Root()
		if err != nil {
			return "", err
		}
		binary := filepath.Join(root, "bin", folder, path.Base(pkg))
		unlock, err := lock(binary)
		if err != nil {
			return "", err
		}
		defer unlock()
		if _, err := goCommand(root, slices.Concat([]string{"build", "-o", binary}, flags, []string{"./" + pkg})...); err != nil {
			return "", err
		}
		return binary, dependOnSources(root)
	})
}

// dependOnSources reads every source directory, so that `go test` discards its cached result after an edit
// there. It records the files that the test itself reads, but not those that the compiler reads for a child.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "bin") {
			return filepath.SkipDir
		}
		return nil
	})
}

// once runs each build at most once in this process, and gives later callers the same result.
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
