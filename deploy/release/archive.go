package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"path"
	"slices"
)

type file struct {
	content    []byte
	executable bool
}

// archive holds files by their paths.
type archive map[string]file

// tar writes the files sorted, owned by root and with no times, so that the same files give the same bytes.
func (a archive) tar() ([]byte, error) {
	headers := map[string]*tar.Header{}
	for name, f := range a {
		headers[name] = &tar.Header{Name: name, Mode: 0o644, Size: int64(len(f.content))}
		if f.executable {
			headers[name].Mode = 0o755
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Name: dir + "/", Mode: 0o755, Typeflag: tar.TypeDir}
		}
	}
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if err := writer.WriteHeader(headers[name]); err != nil {
			return nil, err
		}
		if _, err := writer.Write(a[name].content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return out.Bytes(), err
}

func compress(content []byte) ([]byte, error) {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, err := writer.Write(content)
	err = errors.Join(err, writer.Close())
	return out.Bytes(), err
}
