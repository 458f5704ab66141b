package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/shlex"
	"github.com/spf13/cobra"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/cli/upgrade"
	"shardgate.dev/shardgate/internal/cli/versions"
	"shardgate.dev/shardgate/internal/preview"
	"shardgate.dev/shardgate/internal/preview/crdcheck"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
)

// previewFlags are those flags of `shardgate preview` that are not fields of its request.
type previewFlags struct {
	presets, namespaces, workloads []string
	files, crdFiles                []string
	rulesFile, running             string
	htmlFile, logFile              string
	systemNamespace                string
	rest                           time.Duration
	output                         previewFormat
}

func newPreviewCommand(a *app) *cobra.Command {
	var (
		f       previewFlags
		request versions.Request
	)
	cmd := &cobra.Command{
		Use:   "preview [flags] [-- PROGRAM [ARGUMENT...]]",
		Short: "Show what the next version of an operator would restart or destroy",
		Long: `Run the next version of an operator against the live objects, and show what it would do to each unit. Each of its writes becomes a dry run, so nothing changes. Shardgate does not have to be installed.

Describe the operator with --preset, --rules-file or --rules. Give the next version as a program after --, which runs on this machine, or with -f or --image, which run it in a temporary Pod. Either way it can reach nothing but the preview. The running version is previewed too, so that what both would do is not blamed on the next.

The exit code is that of the worst verdict: 0 for unchanged or changes, 3 for restarts, 4 for inconclusive, 5 for destroys.`,
		Example: `  shardgate preview --preset eck -n elastic-system -- ./elastic-operator manager
  shardgate preview --preset eck -f crds.yaml -f operator.yaml --proxy-image "$IMAGE" --html preview.html
  shardgate preview --rules eck --image "$NEXT_OPERATOR_IMAGE" -o json > preview.json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fmt.Errorf("%q is no flag: put the operator's program after --, or name its ShardRules with --rules", args[0])
			}
			request.Command = args
			return f.complete(cmd, &request)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := a.preview(cmd.Context(), f, request)
			if cmd.Context().Err() != nil {
				return errors.Join(errors.New("the preview was interrupted, and has changed nothing"), ignoreCanceled(err))
			} else if err != nil {
				return err
			}
			if err := errors.Join(f.output.print(a.Out, found), writeHTML(f.htmlFile, found)); err != nil {
				return err
			}
			if code := found.Verdict.ExitCode(); code != 0 {
				return exitError{code: code}
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.presets, "preset", nil, "`Names` of built-in descriptions of the operator: "+strings.Join(rules.Presets(), ", "))
	flags.StringVar(&f.rulesFile, "rules-file", "", "`File` with a ShardRules that describes the operator. It needs only roots, and leases if the operator elects a leader")
	flags.StringVar(&request.Rules, "rules", "", "`Name` of the ShardRules in the cluster that describes the operator")
	flags.StringArrayVarP(&f.files, "filename", "f", nil, "`File` with the next version's manifests, or - for standard input. With a program, only its CRDs and ConfigMaps are used. May be repeated")
	flags.StringVar(&request.Image, "image", "", "`Image` of the next version, to run in the operator's present Pod template")
	flags.StringSliceVar(&f.workloads, "workload", nil, "The operator's `workloads`, as deployment/NAME or statefulset/NAME. Default: those that are adopted, or the only one in -f")
	flags.StringVar(&request.Container, "container", "", "`Name` of the operator's container, if its Pod has several")
	flags.StringVar(&f.running, "running", "", "`Command` of the running version, in quotes, to compare with the program after --")
	flags.StringArrayVar(&f.crdFiles, "crds", nil, "`File` with the next version's CRDs, to check against the stored objects. May be repeated")
	flags.StringSliceVar(&f.namespaces, "namespaces", nil, "Preview only the units in these `namespaces`. Default: all")
	flags.DurationVar(&request.Timeout, "timeout", preview.DefaultTimeout, "How long each version may take to come to rest")
	flags.DurationVar(&f.rest, "rest", 0, "How long a version must change nothing to count as at rest. Default: 5s, or three times the rules' settle if that is longer")
	flags.BoolVar(&request.AllowNetwork, "allow-network", false, "Do not isolate the operator. It can then reach your databases, with their real passwords")
	flags.StringVar(&request.ProxyImage, "proxy-image", "", "Shardgate's own `image`, for the temporary Pod. Default: that of the installed controller")
	flags.StringVar(&f.htmlFile, "html", "", "Also write a report with every diff to this `file`")
	flags.StringVar(&f.logFile, "operator-log", "", "Append the operator's own output to this `file`")
	flags.VarP(&f.output, "output", "o", "Print json, yaml or markdown instead of text")
	addSystemNamespaceFlag(cmd, &f.systemNamespace)
	cmd.MarkFlagsOneRequired("preset", "rules", "rules-file")
	cmd.MarkFlagsMutuallyExclusive("rules", "preset")
	cmd.MarkFlagsMutuallyExclusive("rules", "rules-file")
	_ = cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions(rules.Presets(), cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(previewFormats, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func ignoreCanceled(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// complete refuses flags that do not go together, and parses the rest into the request.
func (f *previewFlags) complete(cmd *cobra.Command, request *versions.Request) (err error) {
	local := len(request.Command) > 0
	for _, flag := range []string{"image", "workload", "container", "proxy-image"} {
		if local && cmd.Flags().Changed(flag) {
			return fmt.Errorf("--%s is for a preview in a Pod, and cannot go with a program after --", flag)
		}
	}
	switch {
	case !local && f.running != "":
		return errors.New("--running goes with a program after --. In a Pod, the running version is taken from the cluster")
	case !local && len(f.files) == 0 && request.Image == "" && request.Rules == "":
		return errors.New("name the next version: pass -f with its manifests, --image, or its program after --")
	case f.rest < 0 || request.Timeout <= f.rest:
		return errors.New("--timeout must be more than zero and longer than --rest, which must not be negative")
	}
	if request.RunningCommand, err = shlex.Split(f.running); err != nil {
		return fmt.Errorf("--running: %w", err)
	}
	for i, namespace := range f.namespaces {
		if f.namespaces[i] = strings.TrimSpace(namespace); len(validation.IsDNS1123Label(f.namespaces[i])) > 0 {
			return fmt.Errorf("%q in --namespaces cannot be the name of a namespace", namespace)
		}
	}
	f.namespaces = slices.Compact(slices.Sorted(slices.Values(f.namespaces)))
	for _, text := range f.workloads {
		name, err := upgrade.ParseWorkload(text)
		if err != nil {
			return err
		}
		request.Workloads = append(request.Workloads, name)
	}
	return nil
}

// checkPaths finds now what would otherwise fail only after minutes of work.
func (f *previewFlags) checkPaths(request versions.Request) error {
	for _, command := range [][]string{request.Command, request.RunningCommand} {
		if len(command) > 0 {
			if _, err := exec.LookPath(command[0]); err != nil {
				return fmt.Errorf("cannot run the operator: %w", err)
			}
		}
	}
	if _, err := os.Stat(filepath.Dir(f.htmlFile)); err != nil {
		return fmt.Errorf("cannot write --html: %w", err)
	}
	return nil
}

func (a *app) preview(ctx context.Context, f previewFlags, request versions.Request) (*result.Result, error) {
	if err := f.checkPaths(request); err != nil {
		return nil, err
	}
	described, err := readDescription(f.presets, f.rulesFile, a.In)
	if err != nil {
		return nil, err
	}
	nextCRDs, err := a.readNextVersion(f, &request)
	if err != nil {
		return nil, err
	}
	config, err := a.connect(ctx)
	if err != nil && (!errors.Is(err, errNoCRDs) || request.Rules != "") {
		return nil, err
	}
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	described.Name = cmp.Or(described.Name, cmp.Or(f.presets...))
	if request.Rules != "" {
		if err := c.Get(ctx, client.ObjectKey{Name: request.Rules}, described); err != nil {
			return nil, fmt.Errorf("%w: `kubectl get shardrules` lists them", err)
		}
	}
	if request.Namespace, _, err = a.kube.Namespace(); err != nil {
		return nil, err
	}
	if f.logFile != "" {
		// An operator may log what it must not, so only the user can read the file.
		log, err := os.OpenFile(f.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return nil, err
		}
		defer func() { _ = log.Close() }()
		request.Log = log
	}

	progress := &previewProgress{out: a.ErrOut}
	defer progress.end()
	options := preview.Options{Config: config, Rules: described, Namespaces: f.namespaces, Timeout: request.Timeout, Quiet: f.rest, Progress: progress.show}
	options.OneAtATime = request.AllowNetwork && len(request.Command) > 0 // They would share this machine's ports.
	if options.Next, options.Running, err = request.Find(ctx, config, upgrade.Cluster{Client: c, SystemNamespace: f.systemNamespace}); err != nil {
		return nil, err
	}
	checked, err := crdcheck.Check(ctx, c, nextCRDs, f.namespaces)
	if err != nil {
		return nil, err
	}
	found, err := preview.Run(ctx, options)
	if err != nil {
		return nil, err
	}
	checked.AddTo(found)
	if request.AllowNetwork {
		found.Notes = append(found.Notes, "The operator was not isolated. Whatever it did outside the Kubernetes API was real, and is not shown here.")
	}
	if f.logFile == "" && found.Count(result.Inconclusive) > 0 {
		found.Notes = append(found.Notes, "The operator's own output may say why units are inconclusive: keep it with --operator-log FILE.")
	}
	return found, nil
}

// readNextVersion puts the manifests into the request, and returns the CRDs among them and in --crds.
func (a *app) readNextVersion(f previewFlags, request *versions.Request) (_ []*apiextensionsv1.CustomResourceDefinition, err error) {
	read := func(files []string, wanted func(*unstructured.Unstructured) bool, what string) (all []*unstructured.Unstructured, _ error) {
		for _, file := range files {
			objects, err := manifest.ReadObjects(file, a.In)
			if err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(objects, wanted) {
				return nil, fmt.Errorf("%s has no %s", file, what)
			}
			all = append(all, objects...)
		}
		return all, nil
	}
	if request.Manifests, err = read(f.files, func(*unstructured.Unstructured) bool { return true }, "manifest"); err != nil {
		return nil, err
	}
	crds, err := read(f.crdFiles, func(o *unstructured.Unstructured) bool { return o.GetKind() == "CustomResourceDefinition" }, "CustomResourceDefinition")
	if err != nil {
		return nil, err
	}
	return crdcheck.Among(slices.Concat(request.Manifests, crds))
}
