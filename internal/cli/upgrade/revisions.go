package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// revisionAnnotation numbers the ReplicaSets of a Deployment.
const revisionAnnotation = "deployment.kubernetes.io/revision"

func (w workload) hasImage(images rules.ImageGlobs) bool {
	image, err := w.image()
	return err == nil && images.Match(image)
}

// beforeUpgrade returns a workload with the latest of its earlier templates that has one of the images.
// It serves a user who upgraded before `upgrade begin`, and whose new Pods the webhook is refusing.
func (c Cluster) beforeUpgrade(ctx context.Context, w workload, images rules.ImageGlobs) (_ workload, found bool, _ error) {
	history, err := c.history(ctx, w)
	var latest int64
	for number, template := range history {
		earlier := w
		if earlier.template = template; earlier.hasImage(images) && number > latest {
			w, latest = earlier, number
		}
	}
	return w, latest > 0, err
}

// history returns the Pod templates that Kubernetes has kept of a workload, by the number of their revision.
func (c Cluster) history(ctx context.Context, w workload) (map[int64]*corev1.PodTemplateSpec, error) {
	templates := map[int64]*corev1.PodTemplateSpec{}
	if w.kind == "Deployment" {
		var sets appsv1.ReplicaSetList
		err := c.List(ctx, &sets, client.InNamespace(w.GetNamespace()))
		for _, set := range sets.Items {
			if number, err := strconv.ParseInt(set.Annotations[revisionAnnotation], 10, 64); err == nil && metav1.IsControlledBy(&set, w) {
				delete(set.Spec.Template.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
				templates[number] = &set.Spec.Template
			}
		}
		return templates, err
	}
	var revisions appsv1.ControllerRevisionList
	err := c.List(ctx, &revisions, client.InNamespace(w.GetNamespace()))
	for _, revision := range revisions.Items {
		if !metav1.IsControlledBy(&revision, w) {
			continue
		}
		var patch appsv1.StatefulSet // A revision is a patch that replaces the template.
		if err := json.Unmarshal(revision.Data.Raw, &patch); err != nil {
			return nil, fmt.Errorf("reading ControllerRevision %s: %w", revision.Name, err)
		}
		templates[revision.Revision] = &patch.Spec.Template
	}
	return templates, err
}
