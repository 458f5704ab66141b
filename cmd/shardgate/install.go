package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"shardgate.dev/shardgate/internal/cli/install"
)

func newInstallCommand(a *app) *cobra.Command {
	var (
		systemNamespace string
		printOnly       bool
		output          outputFormat
	)
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Apply the CRDs and create the system namespace",
		Long:  "Apply the CRDs and create the system namespace. Run it again after an upgrade, to update the CRDs.",
		Example: `  shardgate install
  shardgate install --print > shardgate-crds.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			objects, err := install.Objects(systemNamespace)
			if err != nil {
				return err
			}
			if !printOnly {
				config, err := a.connect(cmd.Context())
				if err != nil && !errors.Is(err, errNoCRDs) {
					return err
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
	cmd.Flags().BoolVar(&printOnly, "print", false, "Write the manifests out, and leave the cluster alone")
	addSystemNamespaceFlag(cmd, &systemNamespace)
	addOutputFlag(cmd, &output)
	return cmd
}
