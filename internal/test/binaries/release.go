package binaries

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ErrNoHistory is wrapped by the error for a release that cannot be taken from this checkout.
var ErrNoHistory = errors.New("building a release needs git, tar and a clone with its history")

// Release returns the top folder of a commit's code, and the shardgate binary that is built from it.
// Both are kept in the user's cache directory.
func Release(ctx context.Context, commit string) (source, binary string, err error) {
	root, err := Root()
	if err != nil {
		return "", "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", "", err
	}
	source = filepath.Join(cache, "shardgate", "release-"+commit)
	binary = filepath.Join(source, "bin", "shardgate")
	unlock, err := lock(binary)
	if err != nil {
		return "", "", err
	}
	defer unlock()
	if exists(binary) {
		return source, binary, nil
	}

	archive := source + ".tar"
	defer os.Remove(archive)
	for _, args := range [][]string{{"git", "-C", root, "archive", "--output=" + archive, commit}, {"tar", "-C", source, "-xf", archive}} {
		if output, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
			return "", "", fmt.Errorf("%w: unpacking %s: %w\n%s", ErrNoHistory, commit, err, output)
		}
	}
	_, err = goCommand(source, "build", "-ldflags=-s -w", "-o", binary, "./cmd/shardgate")
	return source, binary, err
}
