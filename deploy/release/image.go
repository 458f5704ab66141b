package main

import (
	_ "crypto/sha256" // The algorithm of digest.FromBytes.
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// imageUser is a number, because that is how a kubelet can tell that it is not root.
const imageUser = "65532:65532"

var schemaVersion = specs.Versioned{SchemaVersion: 2}

// layout collects the files of an OCI image layout, and the errors that occur while they are made.
type layout struct {
	archive
	err error
}

func (l *layout) check(content []byte, err error) []byte {
	l.err = errors.Join(l.err, err)
	return content
}

func (l *layout) addBlob(mediaType string, content []byte) oci.Descriptor {
	sum := digest.FromBytes(content)
	l.archive[path.Join(oci.ImageBlobsDir, sum.Algorithm().String(), sum.Encoded())] = file{content: content}
	return oci.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(content))}
}

func (r release) writeImage() error {
	l := &layout{archive: archive{}}
	platforms := oci.Index{Versioned: schemaVersion, MediaType: oci.MediaTypeImageIndex}
	for _, platform := range r.platforms {
		if platform.OS == "linux" {
			platforms.Manifests = append(platforms.Manifests, r.addImage(l, platform))
		}
	}
	if len(platforms.Manifests) == 0 {
		return errors.New("an image needs a linux platform: correct PLATFORMS")
	}
	tagged := l.addBlob(oci.MediaTypeImageIndex, l.check(json.Marshal(platforms)))
	tagged.Annotations = map[string]string{oci.AnnotationRefName: r.tag()}
	top := oci.Index{Versioned: schemaVersion, MediaType: oci.MediaTypeImageIndex, Manifests: []oci.Descriptor{tagged}}
	l.archive[oci.ImageIndexFile] = file{content: l.check(json.Marshal(top))}
	l.archive[oci.ImageLayoutFile] = file{content: l.check(json.Marshal(oci.ImageLayout{Version: oci.ImageLayoutVersion}))}

	content := l.check(l.tar())
	if l.err != nil {
		return l.err
	}
	name := filepath.Join(r.dir, "shardgate-image.tar")
	if err := os.WriteFile(name, content, 0o644); err != nil {
		return err
	}
	fmt.Println(name, r.tag(), tagged.Digest)
	return nil
}

func (r release) addImage(l *layout, platform oci.Platform) oci.Descriptor {
	layer := l.check(archive{
		"shardgate":                         {content: l.check(os.ReadFile(filepath.Join(r.dir, binaryName(platform)))), executable: true},
		"etc/ssl/certs/ca-certificates.crt": {content: publicRoots()},
	}.tar())
	config := oci.Image{
		Platform: platform,
		RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
		Config: oci.ImageConfig{
			User:       imageUser,
			Entrypoint: []string{"/shardgate"},
			Labels:     map[string]string{oci.AnnotationTitle: "shardgate", oci.AnnotationVersion: r.version},
		},
	}
	manifest := l.addBlob(oci.MediaTypeImageManifest, l.check(json.Marshal(oci.Manifest{
		Versioned: schemaVersion,
		MediaType: oci.MediaTypeImageManifest,
		Config:    l.addBlob(oci.MediaTypeImageConfig, l.check(json.Marshal(config))),
		Layers:    []oci.Descriptor{l.addBlob(oci.MediaTypeImageLayerGzip, l.check(compress(layer)))},
	})))
	manifest.Platform = &platform
	return manifest
}

// publicRoots returns the certificates that a rollout's analysis needs for HTTPS. They are Mozilla's, so that the
// image does not depend on the machine that builds it.
func publicRoots() []byte {
	var encoded []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // A PEM file cannot carry one.
			encoded = append(encoded, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return encoded
}
