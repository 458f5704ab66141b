package versions

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/upgrade"
	"shardgate.dev/shardgate/internal/preview"
	"shardgate.dev/shardgate/internal/preview/sandbox"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

func (r Request) inPods(ctx context.Context, config *rest.Config, cluster upgrade.Cluster) (next preview.Version, running *preview.Version, err error) {
	workloads, err := r.workloads(ctx, cluster)
	if err != nil {
		return next, nil, err
	}
	if r.Image != "" && len(workloads) > 1 {
		return next, nil, fmt.Errorf("--image cannot be for each of %s: choose one with --workload, or pass their manifests with -f", namesOf(workloads))
	}
	base := sandbox.Pod{Config: config, RelayImage: r.ProxyImage, AllowNetwork: r.AllowNetwork, Timeout: r.Timeout, Log: r.Log}
	if base.RelayImage == "" {
		if base.RelayImage, err = installedImage(ctx, cluster); err != nil {
			return next, nil, err
		}
	}
	var nextPods, runningPods pods
	for _, w := range workloads {
		pod, err := podFor(base, w, w.next, r.Image)
		if err != nil {
			return next, nil, err
		}
		if pod.ConfigMaps, pod.Secrets, err = r.configurationIn(w.namespace); err != nil {
			return next, nil, err
		}
		nextPods = append(nextPods, pod)
		if w.running != nil {
			if pod, err = podFor(base, w, w.running, ""); err != nil {
				return next, nil, err
			}
			runningPods = append(runningPods, pod)
		}
	}
	if len(runningPods) > 0 {
		running = new(runningPods.version())
	}
	next = nextPods.version()
	next.Applied = r.configMaps(workloads[0].namespace)
	return next, running, nil
}

func podFor(pod sandbox.Pod, w workload, template *corev1.PodTemplateSpec, image string) (sandbox.Pod, error) {
	operator, err := sidecar.OperatorContainer(template, w.container)
	if err != nil {
		return pod, fmt.Errorf("%s: %w", w.name, err)
	}
	pod.Namespace, pod.Template, pod.Container = w.namespace, *template.DeepCopy(), operator.Name
	if image != "" {
		operatorOf(pod).Image = image
	}
	return pod, nil
}

func operatorOf(pod sandbox.Pod) *corev1.Container {
	containers := pod.Template.Spec.Containers
	return &containers[slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == pod.Container })]
}

// installedImage returns the image of Shardgate's controller.
func installedImage(ctx context.Context, cluster upgrade.Cluster) (string, error) {
	var controller appsv1.Deployment
	if err := cluster.Get(ctx, client.ObjectKey{Namespace: cluster.SystemNamespace, Name: rules.ControllerName}, &controller); err != nil {
		return "", fmt.Errorf("the preview's Pod needs Shardgate's image, and no installed controller tells which that is (%w): pass --proxy-image", err)
	}
	return controller.Spec.Template.Spec.Containers[0].Image, nil
}

// pods are the workloads of one version. They share an overlay, so that each sees what the others would write.
type pods []sandbox.Pod

func (p pods) version() preview.Version {
	var images []string
	for _, pod := range p {
		images = append(images, operatorOf(pod).Image)
	}
	return preview.Version{Name: strings.Join(images, ", "), Sandbox: p}
}

// Run implements preview.Sandbox. It ends all Pods when one ends, and returns once all are gone.
func (p pods) Run(ctx context.Context, api http.Handler) error {
	group, ctx := errgroup.WithContext(ctx)
	failures := make([]error, len(p))
	for i, pod := range p {
		group.Go(func() error {
			failures[i] = pod.Run(ctx, api)
			return failures[i]
		})
	}
	_ = group.Wait() // Besides the first error, the user must hear of each Pod that could not be removed.
	return errors.Join(failures...)
}
