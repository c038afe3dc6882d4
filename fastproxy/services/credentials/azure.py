"""Microsoft Entra ID, through `DefaultAzureCredential`."""

from azure.core.exceptions import ClientAuthenticationError
from azure.identity import DefaultAzureCredential

from fastproxy.services.credentials.token import NotFound, Token

_TIMEOUT_SECONDS = 20


def fetch(scope: str) -> Token:
    with DefaultAzureCredential(
        # AZURE_AUTHORITY_HOST is the operator's choice, and needs no check with the public cloud.
        disable_instance_discovery=True,
        connection_timeout=_TIMEOUT_SECONDS,
        read_timeout=_TIMEOUT_SECONDS,
    ) as credential:
        try:
            token = credential.get_token(scope)
        except ClientAuthenticationError as error:
            # The chain raises one type whether its sources were absent or were refused.
            if "Authentication failed" in str(error) or "AADSTS" in str(error):
                raise
            raise NotFound(
                "set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, "
                "or run under a managed identity"
            ) from None
    return Token(token.expires_on, (token.token,), {"authorization": f"Bearer {token.token}"})
