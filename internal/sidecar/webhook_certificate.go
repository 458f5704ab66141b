package sidecar

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/rules"
)

const (
	// usualCertDir is controller-runtime's default.
	usualCertDir = "/tmp/k8s-webhook-server/serving-certs"
	// certMountPrefix keeps the operator's mounts from hiding any of the proxy's own files.
	certMountPrefix = "/var/run/shardgate-webhook"
)

// These match the names of the flags and variables by which operators are told where their certificate is.
var (
	namesCertDir  = regexp.MustCompile(`(?i)certs?[_-]?(dir|path)$`).MatchString
	namesCertName = regexp.MustCompile(`(?i)cert[_-]?name$`).MatchString
	namesKeyName  = regexp.MustCompile(`(?i)(cert[_-]?key|key[_-]?name)$`).MatchString
)

// mountedFile is a file of the operator's container, with the mount that it is on.
type mountedFile struct {
	path  string
	mount corev1.VolumeMount
}

// findCertificate returns the first pair of files that the operator is likely to serve, and that the proxy can mount.
func findCertificate(pod *corev1.PodSpec, operator corev1.Container, described rules.WebhookServer) (cert, key mountedFile, err error) {
	for _, paths := range certificatePaths(operator, described) {
		cert, certFound := findMount(pod, operator, paths[0])
		key, keyFound := findMount(pod, operator, paths[1])
		if certFound && keyFound {
			return cert, key, nil
		}
	}
	return cert, key, fmt.Errorf("the webhook's certificate is not seen on a volume of container %s: "+
		"set webhook.certFile and webhook.keyFile, and mount an emptyDir there if the operator writes them itself", operator.Name)
}

// certificatePaths returns pairs of a certificate and a key, the most likely first.
func certificatePaths(operator corev1.Container, described rules.WebhookServer) (pairs [][2]string) {
	settings := slices.DeleteFunc(settingsOf(operator), func(s setting) bool { return describesOtherServer(s.name) })
	// The last setting wins, and one that is named for the webhook wins over any other.
	lookUp := func(matches func(string) bool) (forWebhook, general string) {
		for _, s := range settings {
			if matches(s.name) && mentionsWebhook(s.name) {
				forWebhook = s.value
			} else if matches(s.name) {
				general = s.value
			}
		}
		return forWebhook, general
	}
	webhookDir, generalDir := lookUp(namesCertDir)
	// A preset describes the operator's default, which a folder that is set for the webhook overrides.
	if described.CertFile != "" && (!path.IsAbs(webhookDir) || isUnder(described.CertFile, webhookDir)) {
		return [][2]string{{described.CertFile, described.KeyFile}}
	}
	certName, keyName := cmp.Or(lookUp(namesCertName)), cmp.Or(lookUp(namesKeyName))
	dirs := []string{webhookDir}
	// A mount of all of /tmp is no sign that the certificate is there.
	if slices.ContainsFunc(operator.VolumeMounts, func(m corev1.VolumeMount) bool { return isUnder(m.MountPath, path.Dir(usualCertDir)) }) {
		dirs = append(dirs, usualCertDir)
	}
	for _, dir := range append(dirs, generalDir) {
		if path.IsAbs(dir) {
			pairs = append(pairs, [2]string{path.Join(dir, cmp.Or(certName, corev1.TLSCertKey)), path.Join(dir, cmp.Or(keyName, corev1.TLSPrivateKeyKey))})
		}
	}
	return pairs
}

// findMount finds the innermost mount that a file is on, unless the Pod shows that its volume lacks the file.
func findMount(pod *corev1.PodSpec, operator corev1.Container, file string) (_ mountedFile, found bool) {
	var innermost corev1.VolumeMount
	for _, mount := range operator.VolumeMounts {
		if isUnder(file, mount.MountPath) && len(mount.MountPath) > len(innermost.MountPath) {
			innermost = mount
		}
	}
	// An expression would need the operator's variables.
	if innermost.Name == "" || innermost.SubPathExpr != "" {
		return mountedFile{}, false
	}
	inVolume := path.Join(innermost.SubPath, strings.TrimPrefix(strings.TrimPrefix(path.Clean(file), path.Clean(innermost.MountPath)), "/"))
	lacksFile := slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool {
		return v.Name == innermost.Name && v.Secret != nil && len(v.Secret.Items) > 0 &&
			!slices.ContainsFunc(v.Secret.Items, func(item corev1.KeyToPath) bool { return path.Clean(item.Path) == inVolume })
	})
	return mountedFile{path: file, mount: innermost}, !lacksFile
}

// isUnder says whether a path is a folder, or is inside it.
func isUnder(file, dir string) bool {
	return strings.HasPrefix(path.Clean(file)+"/", path.Clean(dir)+"/")
}

// CertificateSecret returns the Secret from which the proxy of a Pod would read the webhook's certificate, or "".
func CertificateSecret(template *corev1.PodTemplateSpec, settings rules.OperatorPods) string {
	operator, err := OperatorContainer(template, settings.Container)
	if err != nil {
		return ""
	}
	cert, _, _ := findCertificate(&template.Spec, operator, settings.Webhook) // With an error, the mount has no name.
	for _, volume := range template.Spec.Volumes {
		if volume.Name == cert.mount.Name && volume.Secret != nil {
			return volume.Secret.SecretName
		}
	}
	return ""
}
