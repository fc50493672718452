"""Holds the roles that `slurm-burst iam gcp` prints against the permissions that a GceStandIn has used."""

from slurm_burst.backends.gce import iam


def allows(cluster, uses, permission, path):
    """`path` is a resource's, from `projects/` on."""
    if permission == "iam.serviceAccounts.actAs":
        return "roles/iam.serviceAccountUser" in iam.permissions(cluster, uses)
    return any(
        permission in role.permissions
        and path.startswith(f"projects/{role.project}/")
        and path.partition("/instances/")[2].startswith(role.name_prefix)
        for role in iam.roles(cluster, uses)
    )


def beyond_roles(cluster, uses, cloud):
    return [used for used in cloud.permissions_used if not allows(cluster, uses, *used)]
