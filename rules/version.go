package rules

import (
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// parseVersion drops any pre-release suffix, so that 1.2.0-rc1 is in every range that 1.2.0 is in.
func parseVersion(text string) (*semver.Version, error) {
	version, err := semver.NewVersion(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return nil, fmt.Errorf("%.64q is not a version: write one such as 1.2.3", text)
	}
	return semver.New(version.Major(), version.Minor(), version.Patch(), "", ""), nil
}

// parseRange returns nil for an empty range.
func parseRange(text string) (*semver.Constraints, error) {
	if text == "" {
		return nil, nil
	}
	constraints, err := semver.NewConstraint(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a version range: write one such as \">=1.2.0 <2\"", text)
	}
	return constraints, nil
}
