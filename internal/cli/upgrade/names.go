package upgrade

import (
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
)

var (
	versionTag      = regexp.MustCompile(`^v?(\d.*)$`)
	notAlphanumeric = regexp.MustCompile(`[^a-z0-9]+`)
)

// maxShardName leaves room for the names that are made from a shard's.
const maxShardName = 20

func tagOf(image string) string {
	tagged, _, _ := strings.Cut(image, "@")
	_, tag, _ := strings.Cut(path.Base(tagged), ":")
	return tag
}

// shardNameOf names a shard after the version in an image's tag, as v3-4-1. It returns "" if the tag is no version.
func shardNameOf(image string) string {
	version := versionTag.FindStringSubmatch(tagOf(image))
	if version == nil {
		return ""
	}
	name := "v" + notAlphanumeric.ReplaceAllString(strings.ToLower(version[1]), "-")
	return strings.TrimRight(name[:min(len(name), maxShardName)], "-")
}

// nextShardName counts next, next-2, next-3. A shard keeps its name after its upgrade, because renaming it
// would restart the operator and hand every unit over a second time.
func nextShardName(current string) string {
	if current == "next" {
		return "next-2"
	}
	if suffix, found := strings.CutPrefix(current, "next-"); found {
		if number, err := strconv.Atoi(suffix); err == nil {
			return fmt.Sprintf("next-%d", number+1)
		}
	}
	return "next"
}

// maxCopyName is the longest name of a StatefulSet whose revision still fits in a label of its Pods.
const maxCopyName = 52

// copyName returns the name of a shard's copy of an object.
func copyName(name, shard string) string {
	full := name + "-" + shard
	if len(full) <= maxCopyName {
		return full
	}
	digest := sha256.Sum256([]byte(full))
	return fmt.Sprintf("%s-%x", strings.TrimRight(full[:maxCopyName-9], "-."), digest[:4])
}
