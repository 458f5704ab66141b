package main

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/printers"

	"shardgate.dev/shardgate/internal/cli/install"
)

func newInstallCommand(a *app) *cobra.Command {
	var (
		systemNamespace string
		image           string
		printOnly       bool
		output          outputFormat
	)
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install Shardgate in a cluster, without Helm",
		Long: `Apply the CRDs and create the system namespace. With --image, also run the controller and its Pod webhook,
as the Helm chart does with its default values. Run it again with a newer binary to upgrade.`,
		Example: `  shardgate install --image "$IMAGE"

  # Only the CRDs and the namespace, as manifests
  shardgate install --print > shardgate-crds.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if problems := validation.IsDNS1123Label(systemNamespace); len(problems) > 0 {
				return usageErrorf("--system-namespace %q: %s", systemNamespace, problems[0])
			}
			if cmd.Flags().Changed("image") && (image == "" || strings.ContainsFunc(image, unicode.IsSpace)) {
				return usageErrorf("--image %q: not an image reference", image)
			}
			objects, err := install.Objects(systemNamespace)
			if err != nil {
				return err
			}
			if image != "" {
				controller, err := install.Controller(systemNamespace, image)
				if err != nil {
					return err
				}
				objects = append(objects, controller...)
			}
			if !printOnly {
				config, err := a.connect(cmd.Context())
				if err != nil && !errors.Is(err, errNoCRDs) {
					return err
				}
				if image != "" {
					if err := install.CheckNoOtherController(cmd.Context(), config, systemNamespace); err != nil {
						return err
					}
				}
				if err := install.Apply(cmd.Context(), config, objects); err != nil {
					return err
				}
			}
			var printer printers.ResourcePrinter = &printers.YAMLPrinter{}
			if output == "json" {
				printer = &printers.JSONPrinter{}
			}
			for _, object := range objects {
				if printOnly || output != "" {
					err = printer.PrintObj(object, a.Out)
				} else {
					_, err = fmt.Fprintf(a.Out, "%s/%s applied\n", strings.ToLower(object.GetKind()), object.GetName())
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&image, "image", "", "Also run the controller, from this `image`. Proxies get the same one")
	cmd.Flags().BoolVar(&printOnly, "print", false, "Write the manifests out, and leave the cluster alone")
	addSystemNamespaceFlag(cmd, &systemNamespace)
	addOutputFlag(cmd, &output)
	return cmd
}
