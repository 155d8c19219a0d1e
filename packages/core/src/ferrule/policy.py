class Policy:
    plugins = None

    def check_name(self, kind, name): ...


def site_policy():
    return Policy()
