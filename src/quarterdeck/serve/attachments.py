"""The route of the files that came with a run's messages."""

import mimetypes
from typing import Annotated

from fastapi import APIRouter, Response

from quarterdeck.core.errors import NotFound
from quarterdeck.journal import attachments
from quarterdeck.serve.access import needs
from quarterdeck.serve.service import Service
from quarterdeck.serve.tokens import ROLES, Token


def attachment_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/files", tags=["runs"])

    @router.get("/{digest}", response_class=Response)
    async def download_file(
        token: Annotated[Token, needs(*ROLES)], digest: str, run_id: str
    ) -> Response:
        """A file of this run, as a download. A browser never opens it as a page of this site."""
        await service.find(token, run_id)
        try:
            file = attachments.file(await service.record(run_id), digest)
        except KeyError:
            raise NotFound(f"Run '{run_id}' has no file with that digest.") from None
        name = file.digest[:12] + (mimetypes.guess_extension(file.media_type) or "")
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(file.data, media_type=file.media_type, headers=headers)

    return router
