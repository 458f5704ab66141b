// Package statefile writes and reads the small files that must survive a restart of the proxy.
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Write replaces a file atomically. Only its owner can read it.
func Write(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// format is the version of the envelope. Load refuses a file that has another.
const format = 1

type envelope[T any] struct {
	Format int `json:"format"`
	State  T   `json:"state"`
}

// Save stores a value with the number of its format.
func Save[T any](path string, state T) error {
	content, err := json.Marshal(envelope[T]{Format: format, State: state})
	if err != nil {
		return err
	}
	return Write(path, content)
}

// Load returns what Save stored, or the zero value if there is no such file.
func Load[T any](path string) (T, error) {
	var stored envelope[T]
	content, err := os.ReadFile(filepath.Clean(path))
	if errors.Is(err, fs.ErrNotExist) {
		return stored.State, nil
	}
	if err != nil {
		return stored.State, err
	}
	if json.Unmarshal(content, &stored) != nil || stored.Format != format {
		return stored.State, fmt.Errorf("%s is damaged or from a newer release: stop the operator, delete the file, and start both again", path)
	}
	return stored.State, nil
}
