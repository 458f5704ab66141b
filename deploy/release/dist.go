package main

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/Masterminds/semver/v3"
	"sigs.k8s.io/yaml"
)

func (r release) writeDist(chartDir string) error {
	chart, err := r.packChart(os.DirFS(chartDir))
	if err != nil {
		return fmt.Errorf("packing %s: %w", chartDir, err)
	}
	names := []string{"shardgate-" + r.chartVersion() + ".tgz"}
	if err := os.WriteFile(filepath.Join(r.dir, names[0]), chart, 0o644); err != nil {
		return err
	}
	for _, platform := range r.platforms {
		names = append(names, binaryName(platform))
	}
	var sums []byte
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(r.dir, name))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), name)
	}
	fmt.Printf("%s", sums)
	return os.WriteFile(filepath.Join(r.dir, "SHA256SUMS"), sums, 0o644)
}

// chartVersion returns a semantic version, which Helm requires, even for a commit that has no tag.
func (r release) chartVersion() string {
	if version, err := semver.StrictNewVersion(strings.TrimPrefix(r.version, "v")); err == nil {
		return version.String()
	}
	return "0.0.0-g" + r.version
}

func (r release) packChart(chart fs.FS) ([]byte, error) {
	packed := archive{}
	err := fs.WalkDir(chart, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(name, "_test.yaml") {
			return err
		}
		content, err := fs.ReadFile(chart, name)
		if err == nil && name == "Chart.yaml" {
			content, err = r.stamp(content)
		}
		packed[path.Join("shardgate", name)] = file{content: content}
		return err
	})
	if err != nil {
		return nil, err
	}
	content, err := packed.tar()
	if err != nil {
		return nil, err
	}
	return compress(content)
}

func (r release) stamp(chartYAML []byte) ([]byte, error) {
	var fields map[string]any
	if err := yaml.Unmarshal(chartYAML, &fields); err != nil {
		return nil, err
	}
	fields["version"], fields["appVersion"] = r.chartVersion(), r.tag()
	return yaml.Marshal(fields)
}
